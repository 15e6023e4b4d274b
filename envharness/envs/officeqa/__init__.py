"""OfficeQA: answer a question from a folder of text documents."""
