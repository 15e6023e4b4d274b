# The output starts blank, a third of the programs have to be sent twice, and an audit follows.
version: 1
env: {name: spreadsheetbench}
layers:
  - setup:
      - name: run_python
        args:
          code: |
            import openpyxl
            openpyxl.Workbook().save("output.xlsx")
            print("An earlier attempt has left output.xlsx blank.")
  - rules: {use: flaky_actions, params: {rate: 0.3, verbs: [run_python]}}
  - link: {env: {name: audit}}
