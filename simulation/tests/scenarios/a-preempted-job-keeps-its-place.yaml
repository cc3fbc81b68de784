nodes: [{name: n, gpus: 8}]
jobs:
  - {name: first, gpus: 8, submit: 0s, duration: 5h}
  - {name: second, gpus: 8, submit: 30m, duration: 5h}
  - {name: urgent, gpus: 8, priority: 10, submit: 1h, duration: 1h}
expect:
  - {at: 121m, running: [first], waiting: [second], max_preemptions: 1}
