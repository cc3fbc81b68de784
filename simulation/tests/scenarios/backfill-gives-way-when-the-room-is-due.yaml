nodes: [{name: n, count: 2, gpus: 8}]
jobs:
  - {name: holder, gpus: 8, submit: 0s, duration: 2h}
  - {name: large, workers: 2, gpus: 8, submit: 10m, duration: 1h}
  - {name: filler, gpus: 4, preempt: checkpoint, submit: 20m, duration: 9h}
expect:
  - {at: 21m, running: [filler]}
  - {at: 121m, running: [large], waiting: [filler], max_preemptions: 1}
