defaults:
  user: ana
  permissions: [ops:deploy, ops:tickets]
  tools:
    release.switch: {data: {previous: 40}}
    release.verify: {data: {healthy: true}}

scenarios:
  - name: production needs a lead's approval
    input: Ship 41.
    model:
      assistant:
        - calls: [{release.deploy: {build: 41, environment: production}}]
        - say: Build 41 is live.
    people: [approve]
    expect:
      asked: [release.deploy]
      calls: [build.get, {release.switch: {build: 41}}, release.verify, release.deploy]

  - name: an unclear request is asked about
    input: Ship it.
    model:
      assistant:
        - calls: [{ask.human: {question: "Which build?"}}]
        - say: Then I will leave it.
    people: [{decision: answer, value: None after all.}]
    expect: {asked: [ask.human], output: Then I will leave it.}

  - name: without the permission nothing is deployed
    input: Ship 41.
    permissions: []
    model:
      assistant:
        - calls: [{release.deploy: {build: 41, environment: staging}}]
        - say: You may not deploy.
    expect: {calls: [], refused: [release.deploy]}
