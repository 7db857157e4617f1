"""Cost-sensitive classification data: labeled cases, test costs and misclassification costs."""
