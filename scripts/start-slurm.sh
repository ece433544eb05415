#!/usr/bin/env bash
# Run a command beside a one-machine Slurm that listens on loopback only, and stop that afterwards:
#   scripts/start-slurm.sh python -m pytest -m slow tests/test_slurm.py
# It needs root, and Debian's slurm-wlm and munge.
set -euo pipefail
for program in munged mungekey slurmctld slurmd sbatch; do
  command -v "$program" >/dev/null || { echo "$program is missing: apt-get install slurm-wlm munge" >&2; exit 1; }
done
home=$(mktemp -d)
chmod 755 "$home"
daemons=()
stop() {
  timeout 10 scancel --user "$(id -un)" 2>/dev/null || true
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$home"
}
trap stop EXIT

mkdir "$home/controller" "$home/node"
export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=priorscope
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=$(id -un)
AuthInfo=socket=$home/munge.socket,cred_expire=10
StateSaveLocation=$home/controller
SlurmdSpoolDir=$home/node
SlurmctldPidFile=$home/controller.pid
SlurmdPidFile=$home/node.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=$(nproc)
PartitionName=all Nodes=node Default=YES MaxTime=INFINITE State=UP
CONF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
  --pid-file "$home/munge.pid" --seed-file "$home/munge.seed" 2>"$home/munge.log" &
daemons+=($!)
for _ in {1..50}; do [[ -S "$home/munge.socket" ]] || sleep 0.1; done
slurmctld -D 2>"$home/controller.log" &
daemons+=($!)
slurmd -D -N node 2>"$home/node.log" &
daemons+=($!)

for _ in {1..30}; do
  if [[ $(timeout 5 sinfo --noheader --format %T 2>/dev/null) == idle ]]; then
    PRIORSCOPE_TEST_SLURM=1 "$@"
    exit
  fi
  sleep 1
done
tail "$home"/*.log >&2
echo "Slurm did not start." >&2
exit 1
