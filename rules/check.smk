# The Snakefile of `rotsig check --profile`. Its rule is named gpu_shard, so that a profile's
# resources for GPU jobs apply to it.
from rotsig.workflow.adapter import configure_job_environment

exported_variables = configure_job_environment(workflow)


envvars:
    *exported_variables,


rule gpu_shard:
    input:
        config["check_job"]["request_path"],
    output:
        config["check_job"]["result_path"],
    resources:
        gpu=config["check_job"]["gpu"],
    shell:
        "exec python3 -Pm rotsig.commands.check {input:q} {output:q}"
