# Studies share the files under data_dir, and Snakemake deletes a job's outputs before it runs. So
# these jobs create or verify those files, and output a marker, or a manifest with path and digest.
rule download:
    output:
        f"{RUN}/downloads/{{directory}}.fetched",
    log:
        f"{RUN}/downloads/{{directory}}.log",
    localrule: True
    shell:
        "exec python3 -Pm rotsig.workflow.job_main download {wildcards.directory:q}"
        " --output {output:q} > {log:q}"


rule prepared_array:
    input:
        adapter.get_download_markers,
    output:
        f"{RUN}/prepared/{{directory}}.json",
    log:
        f"{RUN}/prepared/{{directory}}.log",
    # It uses every core, so if scheduled between shards it would leave cores idle while it waited.
    priority: 1
    threads: 8
    shell:
        "exec python3 -Pm rotsig.workflow.job_main prepare {wildcards.directory:q}"
        " --input {input:q} --output {output:q} > {log:q}"


rule fetch_weights:
    output:
        f"{RUN}/weights/{{weights}}.json",
    log:
        f"{RUN}/weights/{{weights}}.log",
    localrule: True
    shell:
        "exec python3 -Pm rotsig.workflow.job_main weights {wildcards.weights:q}"
        " --output {output:q} > {log:q}"
