# A rule for each experiment, for each other target that an output names, and `figures` and `report`.
for target_name in adapter.target_names:

    rule:
        name:
            target_name
        input:
            adapter.request_targets(target_name),


# `onstart` removes obsolete outputs, but is called only if a job runs. This is such a job.
rule tidy:
    output:
        touch(f"{RUN}/tidied"),
    localrule: True
