"""The report and the web console, which show the same views."""
