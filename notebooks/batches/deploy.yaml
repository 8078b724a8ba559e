# Audit, compare, recommend and export. The model is written to model/, beside the report.
format: 1
title: A model for your images
notebooks:
  - ../09_your_data
