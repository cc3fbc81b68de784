nodes: [{name: n, gpus: 3}]
jobs:
  - {name: hit, submit: 0s, duration: 5h}
  - {name: spared, submit: 1m, duration: 2h}
  - {name: later, submit: 90m, duration: 1h}
events:
  - {at: 1h, gpu_down: n/0}
expect:
  - {at: 91m, running: [hit, spared], waiting: [later], max_preemptions: 0}
  - {at: 122m, running: [hit, later]}
