"""Where the pipeline runs: this machine, Kubeflow Pipelines or Vertex AI Pipelines."""
