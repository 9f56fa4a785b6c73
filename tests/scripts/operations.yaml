# What the scripted model says in the tests.
- prompt: You help the operations team
  message: disk
  turns:
    - calls: [{disk.usage: {}}, {build.list: {}}]
    - calls: [{ticket.open: {title: Clear old build caches}}]
    - say: I have checked the disk and asked for a ticket.
- prompt: You help the operations team
  message: "41"
  turns:
    - calls: [{release.deploy: {build: 41, environment: production}}]
    - say: I have asked for build 41 on production.
- prompt: You help the operations team
  turns:
    - calls: [{release.deploy: {build: 42, environment: staging}}]
    - calls: [{release.deploy: {build: 43, environment: staging}}]
    - say: I have tried builds 42 and 43 on staging.
