# Each long job has a model to itself. Only the one that saves is paused.
nodes: [{name: x, gpus: 8, model: H100}, {name: y, gpus: 8, model: A100}]
jobs:
  - {name: saves, gpus: 8, model: H100, preempt: checkpoint, submit: 0s, duration: 10h}
  - {name: starts-over, gpus: 8, model: A100, submit: 0s, duration: 10h}
  - {name: short-x, gpus: 1, model: H100, submit: 3h, duration: 5m}
  - {name: short-y, gpus: 1, model: A100, submit: 3h, duration: 5m}
expect:
  - {at: 181m, running: [short-x, starts-over], waiting: [saves, short-y]}
  - {at: 186m, running: [saves], max_preemptions: 1}
