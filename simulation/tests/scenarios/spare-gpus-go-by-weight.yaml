# Three to one, of eight spare GPUs.
nodes: [{name: n, gpus: 8}]
teams: [{name: light, quota: 0}, {name: heavy, quota: 0, weight: 3}]
jobs:
  - {name: l, team: light, gpus: 2, array: 0-3, submit: 0s, duration: 10h}
  - {name: h, team: heavy, gpus: 2, array: 0-3, submit: 1h, duration: 10h}
expect:
  - {at: 9h, running: ["h[0]", "h[1]", "h[2]"], waiting: ["h[3]"], max_preemptions: 3}
