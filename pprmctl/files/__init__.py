"""Reading and writing files: formats, the layouts of public data sets, named sets and exports."""
