nodes:
  - {name: plain, gpus: 8, cuda: 12.2}
  - {name: recent, gpus: 8, cuda: 12.10}
  - {name: cached, gpus: 8, labels: {dataset: pile}}
  - {name: sliced, gpus: 7, mig: 1g.10gb}
  - {name: linked, gpus: 8, nvlink: 4, pool: links}
pools: [{name: links, max_time_limit: 1h}]
jobs:
  - {name: needs-cuda, min_cuda: 12.4, submit: 0s, duration: 2h}
  - {name: likes-data, prefer: {dataset: pile}, submit: 0s, duration: 2h}
  - {name: slices, mig: 1g.10gb, gpus: 2, submit: 0s, duration: 2h}
  - {name: cut-short, pool: links, submit: 0s, duration: 2h}
  - {name: then, pool: links, after_any: cut-short, submit: 0s, duration: 30m}
expect:
  - {at: 59m, nodes: {needs-cuda: [recent], likes-data: [cached], slices: [sliced], cut-short: [linked]}, waiting: [then]}
  - {at: 61m, running: [then], waiting: [cut-short]}
