# rotsig: how self-supervised pretraining responds to the rotation angle.
# Settings and their defaults are in config.yaml; override them with --configfile.

from rotsig.workflow.adapter import WorkflowAdapter

adapter = WorkflowAdapter(config, workflow)
RESULTS = adapter.results_directory  # results/<name>
RUN = adapter.run_directory  # results/<name>/runs/<id>, new for each invocation


envvars:
    *adapter.exported_variables,


include: "rules/data.smk"
include: "rules/sweep.smk"
include: "rules/outputs.smk"
include: "rules/targets.smk"


rule all:
    default_target: True
    input:
        adapter.request_targets(*adapter.target_names),


onstart:
    adapter.start_run()


onsuccess:
    adapter.finish_run()


onerror:
    adapter.stop_progress_monitor()
