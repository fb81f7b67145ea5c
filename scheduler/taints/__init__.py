"""Turns node conditions into taints. The daemon starts `controller.TaintController`."""
