# snakemake --profile profiles/gpus --configfile presets/overnight.yaml
# Every visible GPU of this machine, with `jobs_per_gpu` (see config.yaml) jobs on each.

cores: all
config: [device=cuda]         # fail rather than fall back to the CPU
keep-going: true
rerun-incomplete: true
scheduler: greedy
