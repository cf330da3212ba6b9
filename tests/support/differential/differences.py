DIFFERENCES = {
 "v": lambda m: m.api == "ApiVersions" and m.field.startswith("apis"),
 "own": lambda m: m.field.endswith("configs") and "absent" in (m.ours, m.theirs) and (m.key("configs")=="durability" or m.key("resources")==(4,"1")),
 "full": lambda m: m.case=="restart in a full group",
}
