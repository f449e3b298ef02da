"""One self-contained HTML page with figures, plots and solutions."""
