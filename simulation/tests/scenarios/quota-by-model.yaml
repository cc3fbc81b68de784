# a owns only the H100s, so it reclaims those and leaves the A100s' owner alone.
nodes: [{name: old, gpus: 8, model: A100}, {name: new, gpus: 8, model: H100}]
teams: [{name: a, quota: {H100: 8}}, {name: b, quota: {A100: 8}}]
jobs:
  - {name: b1, team: b, gpus: 8, submit: 0s, duration: 10h}
  - {name: b2, team: b, gpus: 8, submit: 1m, duration: 10h}
  - {name: pinned, team: a, gpus: 8, model: A100, preempt: never, submit: 30m, duration: 1h}
  - {name: a1, team: a, gpus: 8, submit: 1h, duration: 1h}
expect:
  - {at: 61m, nodes: {a1: [new], b1: [old]}, waiting: [b2, pinned], max_preemptions: 1}
