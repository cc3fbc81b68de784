# bo goes next although ann's jobs came first, and ann never holds more than her cap.
nodes: [{name: n, gpus: 6}]
teams: [{name: lab, quota: 6, user_limit: 4}]
jobs:
  - {name: sweep, team: lab, user: ann, gpus: 2, array: 0-9, submit: 0s, duration: 1h}
  - {name: one, team: lab, user: bo, gpus: 4, submit: 30m, duration: 1h}
expect:
  - {at: 10m, running: ["sweep[0]", "sweep[1]"], waiting: ["sweep[2]"]}
  - {at: 61m, running: [one, "sweep[2]"], waiting: ["sweep[3]"], max_preemptions: 0}
