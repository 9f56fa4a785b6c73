defaults:
  input: {工单号: T-1}
  tools: {reply.send: {data: {收件人: 林女士}}}

x-初稿: &draft {result: {正文: 林女士您好，很抱歉。我们将免费换新。}}
x-退稿: &returned {result: {结论: 退回, 涉及赔偿: false, 意见: 漏了运费补偿。}}

scenarios:
  - name: 退稿后改写，涉及赔偿交主管
    model:
      撰稿:
        - calls: [{policy.search: {keyword: 漏水}}]
        - *draft
        - result: {正文: 林女士您好，很抱歉。我们将免费换新，并补偿二十元运费。}
      审稿: [*returned, {result: {结论: 通过, 涉及赔偿: true}}]
    people: [approve]
    expect:
      path: [查工单, 撰稿, 审稿, 撰稿, 审稿, 主管, 发送]
      output: {收件人: 林女士}

  - name: 不涉及赔偿，直接发出
    model: {撰稿: *draft, 审稿: {result: {结论: 通过, 涉及赔偿: false}}}
    expect: {path: [查工单, 撰稿, 审稿, 发送], asked: []}

  - name: 三次退稿后，主管不批就不发
    model: {撰稿: [*draft, *draft, *draft], 审稿: [*returned, *returned, *returned]}
    people: [reject]
    expect: {asked: [主管], calls: [ticket.read]}
