#!/bin/sh
# The smallest job that survives preemption: it counts to $1, saves when it is told to stop, and resumes.
step=0
[ -z "$MUSTER_RESUME_FROM" ] || step=$(cat "$MUSTER_RESUME_FROM/step")

save() {
    echo "$step" >"$MUSTER_CHECKPOINT_DIR/step"
    echo checkpoint >>"$MUSTER_REPORT"
    echo "saved at step $step"
    exit
}
trap save TERM

echo "starting at step $step on $MUSTER_NODE"
while [ "$step" -lt "$1" ]; do
    step=$((step + 1))
    echo "progress step=$step" >>"$MUSTER_REPORT"
    sleep 0.1
done
echo "finished at step $step"
