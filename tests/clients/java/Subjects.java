import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.HexFormat;

/** Reads certificates, and prints the name that Kafka would give each, as UTF-8 in hexadecimal. */
public class Subjects {
    public static void main(String[] arguments) throws Exception {
        for (var each : CertificateFactory.getInstance("X.509").generateCertificates(System.in)) {
            String name = ((X509Certificate) each).getSubjectX500Principal().getName();
            System.out.println(HexFormat.of().formatHex(name.getBytes(StandardCharsets.UTF_8)));
        }
    }
}
