"""Serving an agent over A2A: who may call it, and the tasks that follow from their mail."""
