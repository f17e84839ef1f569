"""The public functions and classes, which `stackpeek` itself exports."""
