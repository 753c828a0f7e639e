# `dagster dev` loads the project that GATECAL_PROJECT names, or ./gatecal.toml.
load_from:
  - python_module:
      module_name: gatecal.pipelines.definitions
      location_name: gatecal
