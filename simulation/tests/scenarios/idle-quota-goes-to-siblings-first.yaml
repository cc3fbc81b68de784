# The outsider's priority does not let it keep, or take back, the department's quota.
nodes: [{name: n, gpus: 8}]
teams:
  - {name: department}
  - {name: idle, parent: department, quota: 8}
  - {name: sibling, parent: department, quota: 0}
  - {name: outsider, quota: 0}
jobs:
  - {name: o, team: outsider, gpus: 8, priority: 10, submit: 0s, duration: 10h}
  - {name: s, team: sibling, gpus: 8, submit: 1h, duration: 5h}
expect:
  - {at: 5h, running: [s], waiting: [o], max_preemptions: 1}
