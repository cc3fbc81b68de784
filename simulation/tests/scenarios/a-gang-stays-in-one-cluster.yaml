nodes: [{name: e, gpus: 8, cluster: east}, {name: w, count: 2, gpus: 8, cluster: west}]
jobs:
  - {name: too-wide, workers: 3, gpus: 8, priority: 10, submit: 0s, duration: 1h}
  - {name: pair, workers: 2, gpus: 8, submit: 0s, duration: 1h}
  - {name: lone, gpus: 8, submit: 0s, duration: 1h}
expect:
  - {at: 1m, nodes: {pair: [w-0, w-1], lone: [e]}, waiting: [too-wide]}
