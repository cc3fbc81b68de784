# b lends only two of its eight, and c may borrow none of them.
nodes: [{name: n, gpus: 12}]
teams: [{name: a, quota: 2}, {name: b, quota: 8, lend_limit: 2}, {name: c, quota: 2, borrow_limit: 0}]
jobs:
  - {name: c, team: c, gpus: 2, array: 0-1, submit: 0s, duration: 5h}
  - {name: a, team: a, gpus: 2, array: 0-2, submit: 1m, duration: 5h}
  - {name: b, team: b, gpus: 6, submit: 1h, duration: 1h}
expect:
  - {at: 30m, running: ["a[0]", "a[1]", "c[0]"], waiting: ["a[2]", "c[1]"]}
  - {at: 61m, running: [b], max_preemptions: 0}
