# A rule for each output that an experiment declares, for the health table, and for the report.
for rule_name in adapter.output_rule_names:

    rule:
        name:
            rule_name
        input:
            files=adapter.get_rule_inputs(rule_name),
            stamp=adapter.request_stamp_if_stale(*adapter.get_rule_outputs(rule_name)),
        output:
            adapter.get_rule_outputs(rule_name),
        log:
            f"{RUN}/{rule_name}.log",
        localrule: True
        params:
            name=rule_name,
        shell:
            "exec python3 -Pm rotsig.workflow.job_main output {params.name}"
            " --input {input.files:q} --output {output:q} > {log:q}"


rule points_table:
    input:
        curves=adapter.get_experiment_curves,
        stamp=adapter.request_stamp_if_stale(f"{RESULTS}/tables/{{experiment}}.csv"),
    output:
        f"{RESULTS}/tables/{{experiment}}.csv",
    log:
        f"{RUN}/tables/{{experiment}}.log",
    wildcard_constraints:
        experiment=adapter.points_table_pattern,
    localrule: True
    shell:
        "exec python3 -Pm rotsig.workflow.job_main output points_table"
        " --input {input.curves:q} --output {output:q} > {log:q}"
