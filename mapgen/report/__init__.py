"""`report.html`: totals, overview maps, thumbnails and the results of training, on one page."""
