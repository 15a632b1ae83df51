"""The debugger's page: `controls` move from step to step, and `view` draws one."""
