# 测试中脚本模型的回答。第一条匹配的生效。
- prompt: 你是客服撰稿人
  message: 漏了运费补偿
  turns:
    - result: {正文: 林女士您好，很抱歉。我们将免费换新，并补偿二十元运费。}
- prompt: 你是客服撰稿人
  turns:
    - calls: [{policy.search: {keyword: 漏水}}]
    - result: {正文: 林女士您好，很抱歉。我们将免费换新。}
- prompt: 并补偿二十元运费
  turns:
    - result: {结论: 通过, 涉及赔偿: true}
- prompt: 你是审稿人
  turns:
    - calls: [{policy.search: {keyword: 质量问题}}]
    - result: {结论: 退回, 涉及赔偿: false, 意见: 漏了运费补偿。}
