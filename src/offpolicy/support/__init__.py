"""What every layer needs: errors, safe output files, progress, threads."""
