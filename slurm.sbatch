#!/bin/bash
# Runs a sweep on all the nodes of a Slurm job. With slsweep's environment active:
#   sbatch slurm.sbatch FILE [OPTIONS OF slsweep run]
# The run stops by itself before the time limit. Submit it again to resume.
#SBATCH --job-name=slsweep
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --no-kill
exec slsweep run "$@"
