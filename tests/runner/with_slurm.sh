#!/usr/bin/env bash
# Runs a command on the first of two hosts of a real, private Slurm. It needs root, and on Debian:
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
#   tests/runner/with_slurm.sh python -m pytest tests/runner/test_slurm.py
# The hosts are namespaces that share their files. One virtual cable joins them, they have no route anywhere else,
# and every process in them ends with the command.
set -euo pipefail
if [[ -z ${SLSWEEP_PRIVATE_SLURM:-} ]]; then
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  SLSWEEP_PRIVATE_SLURM=1 SLURM_CONF=$folder/slurm.conf \
    unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

folder=$(dirname "$SLURM_CONF")
chmod 755 "$folder"
# As on Debian, the first host's name stands for a loopback address.
printf '127.0.0.1 localhost\n127.0.1.1 node1\n10.77.0.2 node2\n' >"$folder/hosts"
mount --bind "$folder/hosts" /etc/hosts
mount -t tmpfs none /run
hostname node1
ip link set lo up
ip netns add node2
ip link add cable type veth peer name cable netns node2
ip address add 10.77.0.1/24 dev cable
ip link set cable up
ip -n node2 address add 10.77.0.2/24 dev cable
ip -n node2 link set cable up
ip -n node2 link set lo up

mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge" --pid-file="$folder/munge.pid" \
  --log-file="$folder/munge.log" --seed-file="$folder/munge.seed" 2>/dev/null
cat >"$SLURM_CONF" <<CONF
ClusterName=private
SlurmctldHost=node1(10.77.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/%n.log
NodeName=node[1-2] NodeAddr=10.77.0.[1-2] CPUs=2 RealMemory=8192
PartitionName=main Nodes=ALL Default=YES
CONF
slurmctld
slurmd -N node1
nsenter --net=/run/netns/node2 unshare --uts bash -c 'hostname node2 && slurmd -N node2'
for _ in $(seq 60); do
  if [[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]; then
    "$@"
    exit
  fi
  sleep 1
done
tail "$folder"/*.log >&2
exit 1
