# Priority does not let a second `never` job push the first beyond the quota.
nodes: [{name: n, gpus: 8}]
teams: [{name: a, quota: 4}, {name: b, quota: 4}]
jobs:
  - {name: first, team: a, gpus: 4, preempt: never, submit: 0s, duration: 2h}
  - {name: second, team: a, gpus: 4, preempt: never, priority: 10, submit: 1h, duration: 2h}
expect:
  - {at: 90m, running: [first], waiting: [second]}
  - {at: 121m, running: [second]}
