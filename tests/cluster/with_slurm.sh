#!/usr/bin/env bash
# Runs a command with a one-node Slurm cluster that has two fake GPUs and no accounting:
#
#     sudo tests/cluster/with_slurm.sh COMMAND...
#
# Needs root and Debian's slurm-wlm, munge and iproute2. Everything runs in new network, mount and
# PID namespaces: there is only the loopback interface, and no process outlives the command.
set -euo pipefail

if [ "$$" != 1 ]; then
  exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
chmod 755 "$dir"
mkdir "$dir/etc" "$dir/state" "$dir/spool"
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # without a second address, Slurm's name lookups fail
for gpu in 0 1; do mknod "$dir/gpu$gpu" c 1 3; done

echo "127.0.0.1 localhost $(hostname)" > "$dir/hosts"
echo "Name=gpu Type=fake File=$dir/gpu[0-1]" > "$dir/etc/gres.conf"
cat > "$dir/etc/slurm.conf" <<CONF
ClusterName=one-node
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=128000 Gres=gpu:fake:2
MinJobAge=7200  # tests query finished jobs, which Slurm would purge after five minutes
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=cpu Nodes=localhost Default=YES MaxTime=INFINITE State=UP
PartitionName=gpu Nodes=localhost MaxTime=3:00:00 State=UP
PartitionName=urgent Nodes=localhost PriorityTier=2 State=UP
CONF
mount --bind "$dir/hosts" /etc/hosts
mount --bind "$dir/etc" /etc/slurm

(umask 077 && head -c 128 /dev/urandom > "$dir/munge.key")
munged --force --key-file="$dir/munge.key" --socket="$dir/munge.sock" --pid-file="$dir/munge.pid" \
  --log-file="$dir/munge.log" --seed-file="$dir/munge.seed"
slurmctld
slurmd -N localhost
for _ in $(seq 60); do
  [ "$(sinfo --noheader --format=%T --partition=cpu 2> /dev/null)" = idle ] && break
  sleep 0.5
done

ROTSIG_TEST_CLUSTER=1 "$@"
