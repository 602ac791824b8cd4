"""What the HTML reports and the plots are built from."""
