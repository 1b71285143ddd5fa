"""This layer helps to write a policy: `init` starts one, `check` lints it, and `test` runs its cases."""
