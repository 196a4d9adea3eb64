# Shards append points to journals that no rule declares: Snakemake deletes a failed job's outputs.
rule gpu_shard:
    input:
        adapter.get_shard_inputs,
    output:
        temp(f"{RUN}/{{curve}}/{{shard,[0-9]+}}.done"),
    log:
        f"{RUN}/{{curve}}/{{shard}}.log",
    wildcard_constraints:
        curve=adapter.gpu_curve_pattern,
    resources:
        gpu=adapter.gpus_per_shard,
    shell:
        "exec python3 -Pm rotsig.workflow.job_main shard {wildcards.curve:q} --shard {wildcards.shard}"
        " --input {input:q} --output {output:q} > {log:q}"


use rule gpu_shard as cpu_shard with:
    wildcard_constraints:
        curve=adapter.cpu_curve_pattern,
    resources:
        gpu=0,


# The stamp is newer than any output, so Snakemake reruns each job that has it as an input.
rule curve:
    input:
        shards=adapter.get_shard_markers,
        stamp=adapter.request_stamp_if_stale(f"{RESULTS}/curves/{{curve}}.h5"),
    output:
        update(f"{RESULTS}/curves/{{curve}}.h5"),
    log:
        f"{RUN}/{{curve}}/merge.log",
    wildcard_constraints:
        curve=adapter.curve_pattern,
    localrule: True
    shell:
        "exec python3 -Pm rotsig.workflow.job_main merge {wildcards.curve:q}"
        " --input {input.shards:q} --output {output:q} > {log:q}"
