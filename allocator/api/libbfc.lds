{
  global: bfc_*;
  local: *;
};
