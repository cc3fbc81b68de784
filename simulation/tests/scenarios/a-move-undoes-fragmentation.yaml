# Nothing moves until a waiting job needs it to.
nodes: [{name: n, count: 2, gpus: 8}]
policy: {short_work_first: false}
jobs:
  - {name: stays, gpus: 4, submit: 0s, duration: 10h}
  - {name: filler, gpus: 4, submit: 0s, duration: 1h}
  - {name: moves, gpus: 4, preempt: checkpoint, submit: 1m, duration: 10h}
  - {name: large, gpus: 8, submit: 2h, duration: 1h}
expect:
  - {at: 119m, nodes: {moves: [n-1]}, max_preemptions: 0}
  - {at: 121m, nodes: {stays: [n-0], moves: [n-0], large: [n-1]}, max_preemptions: 1}
