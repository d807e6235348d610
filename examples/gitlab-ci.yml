# Add to .gitlab-ci.yml. requirements-dev.txt should list pytest-energy by its git URL.
energy:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # the merge base, and every commit that may have an Energy-Accept trailer
  script:
    - pip install -r requirements-dev.txt -e .
    # A merged-results pipeline tests a merge with the target's tip, and only it sets that variable.
    - >-
      pytest --energy-benchmarks tests/benchmarks
      --energy-against="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
      --energy-report=energy.html --junitxml=energy.xml
  artifacts:
    when: always
    expose_as: energy report
    paths: [energy.html]
    reports:
      junit: energy.xml # the merge request lists each regression as a failed test
