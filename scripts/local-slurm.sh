#!/bin/sh
# Runs a command beside a one-node Slurm that listens on loopback only, and then stops that Slurm:
#
#     scripts/local-slurm.sh dgutils run compare --executor slurm
#
# It needs Debian's slurmctld, slurmd and slurm-client. It has no authentication, so any user of
# this machine could run jobs as you while it is up: it is for tests, on a machine of your own.
set -eu
PATH=$PATH:/usr/sbin
state=$(mktemp -d)
host=$(hostname -s)
port=${SLURM_TEST_PORT:-16817}
export SLURM_CONF="$state/slurm.conf"

cat > "$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
StateSaveLocation=$state
SlurmdSpoolDir=$state
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=local Nodes=ALL Default=YES State=UP
CONF

slurmctld -D > "$state/log" 2>&1 &
controller=$!
slurmd -D >> "$state/log" 2>&1 &
node=$!
trap 'scancel --me || true; kill $controller $node; wait; rm -rf "$state"' EXIT
trap 'exit 130' INT TERM

tries=0
until [ "$(sinfo --noheader --format=%T 2> /dev/null)" = idle ]; do
    if [ $((tries += 1)) -gt 30 ]; then
        cat "$state/log" >&2
        exit 1
    fi
    sleep 1
done
"$@"
