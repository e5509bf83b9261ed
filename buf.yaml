version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # The service is called ServiceOps; "ServiceOpsService" would say nothing more.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
