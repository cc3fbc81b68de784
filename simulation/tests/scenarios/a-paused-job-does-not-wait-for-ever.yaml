# Short jobs keep coming for days. After a day, the long one gets a turn.
nodes: [{name: n, gpus: 1}]
jobs:
  - {name: long, preempt: checkpoint, submit: 0s, duration: 150m}
  - {name: stream, array: 0-299, submit: 2h, duration: 20m}
expect:
  - {at: 25h, waiting: [long]}
  - {at: 26h25m, running: [long], max_preemptions: 1}
