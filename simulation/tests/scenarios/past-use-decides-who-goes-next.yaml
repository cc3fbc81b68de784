# a has just had the node for ten hours, so b goes before a's earlier job.
nodes: [{name: n, gpus: 8}]
teams: [{name: a, quota: 0}, {name: b, quota: 0}]
jobs:
  - {name: a1, team: a, gpus: 8, submit: 0s, duration: 10h}
  - {name: a2, team: a, gpus: 8, submit: 1m, duration: 1h}
  - {name: b1, team: b, gpus: 8, submit: 2m, duration: 1h}
expect:
  - {at: 601m, running: [b1], waiting: [a2], max_preemptions: 0}
