# Data-parallel training that saves when it is preempted and carries on from there. Submit it from this folder.
name: pytorch-example
workers: 2
gpus: 1
preempt: checkpoint
# torchrun needs no flags: it finds the other workers through the PET_* variables that Muster sets.
command: [torchrun, train.py]
