#!/bin/bash
# Runs a sweep on the nodes of a Slurm job. With slsweep's environment active:
#   sbatch slurm.sbatch FILE [OPTIONS OF slsweep run]
# The run stops by itself before the time limit. Submit it again to resume.
#SBATCH --job-name=slsweep
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=64G
#SBATCH --time=12:00:00
set -euo pipefail

if [ "$SLURM_JOB_NUM_NODES" = 1 ]; then
  exec slsweep run "$@"
fi

# Other users share the network, so the cluster takes a token of its own. It reports to nobody.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
RAY_TMPDIR=$(mktemp -d /tmp/slsweep-XXXXXXXX)
export RAY_TMPDIR

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
host=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "${nodes[0]}")
port=$((20000 + SLURM_JOB_ID % 10000))

# Ray would count the whole host. The store of objects and the driver take the rest of the memory.
bytes=$((${SLURM_MEM_PER_NODE:-$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK))} * 1024 * 1024))
node=(--num-cpus="$SLURM_CPUS_PER_TASK" --memory=$((bytes * 8 / 10)) --object-store-memory=$((bytes / 10)) --block)

# Ray is ended through these jobs alone: `ray stop` would end this user's other Rays too.
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT

# A head that finds this file in its home does not ask the clouds' metadata addresses where it runs.
echo 'provider: {type: local}' >"$RAY_TMPDIR/ray_bootstrap_config.yaml"
XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache} PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} HOME=$RAY_TMPDIR \
  ray start --head --node-ip-address="$host" --port="$port" --include-dashboard=false "${node[@]}" &
head=$!
until [ -s "$RAY_TMPDIR/ray/ray_current_cluster" ]; do
  kill -0 "$head"
  sleep 1
done

others=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes="$others" --ntasks="$others" --cpus-per-task="$SLURM_CPUS_PER_TASK" --exclude="${nodes[0]}" \
  --kill-on-bad-exit=0 --no-kill ray start --address="$host:$port" "${node[@]}" &

slsweep run --address "$host:$port" "$@"
