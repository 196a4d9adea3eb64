# snakemake --profile profiles/slurm --configfile presets/paper.yaml
# Downloads, tables and figures run on the submitting host; all other rules are Slurm jobs.

default-resources:            # for the jobs that need no GPU
  # Uncomment and fill in whichever your cluster needs.
  # slurm_account: my_lab
  # slurm_partition: cpu
  runtime: 120                # minutes
  mem_mb: 8000 * min(attempt, 3)

set-resources:
  gpu_shard:                  # requests one GPU, unless `device` is cpu
    # slurm_partition: gpu
    runtime: 240
    mem_mb: 16000 * min(attempt, 3)

executor: slurm
jobs: 200
cores: 8                      # the maximum that one job requests
local-cores: 2
retries: 5                    # a retried shard resumes from its last point
keep-going: true
rerun-incomplete: true
scheduler: greedy
latency-wait: 60
slurm-requeue: true
slurm-status-command: squeue  # works without Slurm accounting
slurm-no-account: true        # Snakemake's guess is unreliable; slurm_account above still applies
